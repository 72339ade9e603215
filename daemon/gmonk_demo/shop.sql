CREATE TABLE products (id int PRIMARY KEY, name text NOT NULL, price numeric(8, 2) NOT NULL, stock int NOT NULL);
CREATE TABLE coupons (code text PRIMARY KEY, percent int NOT NULL);
CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL, points int NOT NULL, coupon text REFERENCES coupons);
CREATE TABLE reviews (id int PRIMARY KEY, product int REFERENCES products, stars int NOT NULL, body text);
CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers, product int REFERENCES products);

INSERT INTO products VALUES (1, 'Teapot', 24.00, 90000), (2, 'Kettle', 39.50, 90000), (3, 'Mug', 7.25, 90000);
INSERT INTO customers VALUES (1, 'Ada', 120), (2, 'Ben', 40);
INSERT INTO reviews VALUES (1, 1, 5, 'Pours well'), (2, 2, 1, 'It leaks'), (3, 3, 2, 'Chipped on arrival');
