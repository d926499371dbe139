//! Which manager owns which field of an object.
