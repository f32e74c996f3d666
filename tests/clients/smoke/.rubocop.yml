AllCops:
  TargetRubyVersion: 3.1
  SuggestExtensions: false
