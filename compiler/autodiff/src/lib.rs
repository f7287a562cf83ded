//! Forward and backward derivatives.
