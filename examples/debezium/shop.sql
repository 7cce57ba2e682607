-- What the database holds before Debezium starts, and so its snapshot.
CREATE TABLE products (
    id integer PRIMARY KEY,
    title text NOT NULL,
    price numeric(10, 2),
    weight numeric,
    rating double precision,
    in_stock boolean,
    released date,
    packed timestamp,
    updated timestamptz,
    cutoff time,
    code uuid,
    tags text[],
    details jsonb,
    thumbnail bytea,
    manual text
);
-- Kept out of line and uncompressed, so that PostgreSQL leaves an unchanged manual out of its log.
ALTER TABLE products ALTER manual SET STORAGE EXTERNAL;

INSERT INTO products VALUES
    (1, 'Red wool hat', 19.90, 0.125, 4.5, true, '2024-02-29', '2024-02-29 12:00:00.123456',
     '2024-02-29 12:00:00.5+08', '17:30', '00000000-0000-4000-8000-000000000001', '{wool,winter}',
     '{"sizes": [56, 58]}', '\x00ff', repeat('Wash cold. ', 250));
INSERT INTO products (id, title, price, released, packed, updated) VALUES
    (2, 'Deposit refund', -12.34, 'infinity', 'infinity', 'infinity'),
    (3, 'Straw hats', 12.00, '-infinity', '-infinity', '-infinity'),
    (4, 'Leather gloves', 35.50, '1969-12-31', '1969-12-31 23:59:59.999999', NULL);
