-- The application's table, before anyone has thought of capture.
CREATE TABLE dbo.Customers (
    CustomerID int IDENTITY(1, 1) PRIMARY KEY,
    Name nvarchar(100) NOT NULL,
    CreditLimit money NOT NULL,
    SignedUp datetimeoffset(0) NOT NULL
);
INSERT INTO dbo.Customers (Name, CreditLimit, SignedUp) VALUES
    (N'Ada', 1500.00, '2026-01-05 09:30:00 +00:00'),
    (N'Björn', 250.50, '2026-02-11 14:00:00 +01:00');
