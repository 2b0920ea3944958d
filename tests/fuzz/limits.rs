//! Input at and past the limits that docs/limits.md states.
