//! The executor: starts function instances and leases them to routers.
