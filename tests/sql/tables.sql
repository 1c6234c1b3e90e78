CREATE TEMP VIEW emp AS VALUES
  (1, 'Ann', 10, 120.50, DATE '2019-01-31', NULL),
  (2, 'Bob', 10, 80.00, DATE '2020-02-29', 1),
  (3, 'Cy', 20, 80.00, DATE '2020-03-01', 1),
  (4, 'Dee', 20, NULL, DATE '2021-12-31', 3),
  (5, 'Eve', NULL, 55.25, NULL, 3),
  (6, 'Fay', 40, 99.99, DATE '2020-03-03', 9),
  (7, NULL, 10, 80.00, DATE '2020-02-29', 2)
  AS emp(id, name, dept, pay, hired, boss);

CREATE TEMP VIEW dept AS VALUES (10, 'ops', 200), (20, 'dev', 50), (30, 'law', NULL), (NULL, 'none', 1)
  AS dept(dept, title, budget);

CREATE TEMP VIEW nums AS VALUES
  (1, 7, 3L, 2.5D, 1.50),
  (2, -7, -2L, -2.5D, -2.25),
  (3, 0, 5000000000L, 0.0D, 0.00),
  (4, NULL, NULL, NULL, NULL),
  (5, 125, 10L, 1234567.891D, 999.99)
  AS nums(id, i, l, d, m);

CREATE TEMP VIEW floats AS SELECT id, double(x) AS x FROM VALUES
  (1, 'NaN'), (2, '-0.0'), (3, '0.0'), (4, 'Infinity'), (5, '-Infinity'), (6, NULL), (7, '1.5'), (8, 'NaN') AS floats(id, x);

CREATE TEMP VIEW texts AS VALUES (1, 'Spark SQL'), (2, '  a,b,,c  '), (3, ''), (4, NULL), (5, 'çà 日本 Straße'), (6, 'x-12.5_%')
  AS texts(id, s);

CREATE TEMP VIEW times AS VALUES
  (1, DATE '2024-02-29', TIMESTAMP '2024-03-10 09:30:15.123456'),
  (2, DATE '1969-12-31', TIMESTAMP '1969-12-31 23:59:59.5'),
  (3, DATE '2021-01-03', TIMESTAMP '2024-11-03 08:30:00'),
  (4, NULL, NULL)
  AS times(id, d, t);

CREATE TEMP VIEW nested AS VALUES
  (1, array(3, 1, 3, 2), map('a', 1, 'b', 2), named_struct('x', 1, 'y', 'p'), array(named_struct('k', 'u', 'v', 1), named_struct('k', 'w', 'v', 2))),
  (2, array(), map(), named_struct('x', NULL, 'y', 'q'), array()),
  (3, NULL, NULL, NULL, NULL),
  (4, array(NULL, 5, 1), map('b', NULL), named_struct('x', 1, 'y', 'p'), array(NULL, named_struct('k', 'u', 'v', NULL)))
  AS nested(id, a, m, s, rows);

CREATE TEMP VIEW many AS
  SELECT id, id % 7 AS k, CASE WHEN id % 11 > 0 THEN id * 37 % 1000 END AS v, concat('s', id * 13 % 500) AS s FROM range(0, 30000, 1, 3);
