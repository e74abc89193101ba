//! The error of every `verify` function.

/// A violated heap invariant: `quantity`, of the extent at `address` or else of a whole arena, is not `expected`.
pub struct VerifyError {
    pub quantity: &'static str,
    pub address: Option<usize>,
    pub expected: usize,
    pub actual: usize,
}

pub fn verify_equal(
    quantity: &'static str,
    address: Option<usize>,
    expected: usize,
    actual: usize,
) -> Result<(), VerifyError> {
    if expected == actual { Ok(()) } else { Err(VerifyError { quantity, address, expected, actual }) }
}
