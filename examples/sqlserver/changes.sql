INSERT INTO dbo.Customers (Name, CreditLimit, SignedUp) VALUES (N'Chandra', 900.00, '2026-03-20 18:45:00 +05:30');
UPDATE dbo.Customers SET CreditLimit = CreditLimit + 500 WHERE Name = N'Ada';
DELETE FROM dbo.Customers WHERE Name = N'Björn';
