//! Compiles AppProjects into Kubernetes RBAC.
