pub(crate) mod instructions;
pub(crate) mod registers;
