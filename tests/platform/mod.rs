//! What running in production takes: backups, the audit log, logins, proxies and changes at run time.

mod audit;
mod backup;
mod drain;
mod listeners;
mod logins;
mod oauth;
mod rabbitmq_conf;
mod reload;
