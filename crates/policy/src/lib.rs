//! Project rules, the gate and RBAC compilation.
