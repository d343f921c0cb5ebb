PRAGMA journal_mode = WAL;
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, email TEXT, password TEXT);
INSERT INTO customers VALUES
    (1, 'Ada', 'London', 'ada@example.com', 'not-a-real-one'),
    (2, 'Grace', 'New York', 'grace@example.com', 'nor-is-this');
