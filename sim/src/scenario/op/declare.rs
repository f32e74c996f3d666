//! Turns the table of steps into types, and all that the parser, the printer and the shrinker need.

/// Who takes a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    World,
    Client,
    Channel,
    /// One channel, or with channel 0, all of a client's.
    Either,
}

/// What a step is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StepKind {
    Plain,
    /// Something that goes wrong.
    Fault,
    /// It says what should have happened.
    Expect,
    /// A frame that a client sends by itself, unless it is `manual`.
    Manual,
    /// An input that the world gives the core by itself, unless the scenario is `scripted`.
    Script,
}

macro_rules! ops {
    ($($(#[$doc:meta])* $scope:ident $nature:ident $word:literal $op:ident { $($fields:tt)* })*) => {
        $(record! { $(#[$doc])* $op { $($fields)* } })*

        /// What a step does.
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub(crate) enum Op { $($op($op),)* }

        impl Op {
            /// One of each kind, with default fields.
            pub fn all() -> Vec<Self> {
                vec![$($op::default().into()),*]
            }

            pub fn word(&self) -> &'static str {
                match self { $(Self::$op(_) => $word,)* }
            }

            pub fn kind(&self) -> StepKind {
                match self { $(Self::$op(_) => StepKind::$nature,)* }
            }

            pub fn scope(&self) -> Scope {
                match self { $(Self::$op(_) => Scope::$scope,)* }
            }
        }

        impl Fields for Op {
            fn fields(&mut self) -> Vec<(&'static str, &mut dyn AnyField)> {
                match self { $(Self::$op(op) => op.fields(),)* }
            }
        }

        $(impl From<$op> for Op {
            fn from(op: $op) -> Self {
                Self::$op(op)
            }
        })*
    };
}
pub(super) use ops;
