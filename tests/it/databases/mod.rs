//! Databases come back working. Their own programs are the judges.

mod others;
mod sqlite;
