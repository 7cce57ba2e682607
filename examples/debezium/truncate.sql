TRUNCATE products;
INSERT INTO products (id, title, price, stock) VALUES (6, 'Paper hat', 0.50, 100);
