mod limits;
mod reading;
mod writing;
