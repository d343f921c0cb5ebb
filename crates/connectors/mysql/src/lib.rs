//! The MySQL and MariaDB source and sink.
