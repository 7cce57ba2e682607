-- What happens while Debezium is running.
INSERT INTO products (id, title, price) VALUES (5, 'Felt hat', 42.00);
UPDATE products SET price = 17.90 WHERE id = 1;
UPDATE products SET in_stock = false WHERE id IN (2, 3);
DELETE FROM products WHERE id = 4;
UPDATE products SET id = 10 WHERE id = 1;
ALTER TABLE products ADD COLUMN stock integer;
UPDATE products SET stock = 7 WHERE id = 5;
