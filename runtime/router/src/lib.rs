//! The router: matches requests and proxies them to function instances.
