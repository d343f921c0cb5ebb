//! A simulator of SQL Server that speaks TDS.
