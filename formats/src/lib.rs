//! Arrays, pictures and tables, from and to the bytes of files.
