pub mod instructions;
pub mod registers;
