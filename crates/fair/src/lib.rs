//! A semaphore that is fair between tenants.
