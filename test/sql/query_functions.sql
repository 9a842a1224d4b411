-- A query projection when its functions are changed.
\i test/sql/include/setup.psql

CREATE TABLE sales (id bigserial PRIMARY KEY, amount int);
CREATE FUNCTION tax(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 / 10;
CREATE FUNCTION gross(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN n + Tax (n); END';
CREATE FUNCTION step(int, int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 + $2';
CREATE AGGREGATE total(int) (sfunc = step, stype = int, initcond = 0);
SELECT create_query_projection('Gross', 'gross', 'SELECT sum(gross(amount)) FROM sales'),
	create_query_projection('Total', 'total', 'SELECT total(amount) FROM sales'),
	attach_store('sales', append_mode => 'quick');
INSERT INTO sales (amount) VALUES (100), (200);
CALL catch_up();
CREATE VIEW changed AS SELECT string_agg(projection, ' ' ORDER BY projection) FROM health() WHERE code = 'function_changed';

-- These change no result.
CREATE OR REPLACE FUNCTION tax(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1/10;
ALTER FUNCTION gross COST 5;
CREATE FUNCTION syntax(int) RETURNS int LANGUAGE sql RETURN 1;
CREATE SCHEMA elsewhere;
CREATE FUNCTION elsewhere.tax(int) RETURNS int LANGUAGE sql RETURN 1;
DROP FUNCTION tax, step CASCADE;
CREATE FUNCTION tax(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 / 10;
CREATE FUNCTION step(int, int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 + $2';
CREATE AGGREGATE total(int) (sfunc = step, stype = int, initcond = 0);
TABLE changed;

-- A function that another one calls.  Going back does not mend the rows that have been written since.
CREATE OR REPLACE FUNCTION tax(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 / 5;
SELECT projection, severity, detail, remedy FROM health() WHERE code = 'function_changed';
INSERT INTO sales (amount) VALUES (100);
CALL catch_up();
CREATE OR REPLACE FUNCTION tax(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 / 10;
SELECT *, (TABLE changed) FROM gross;
SELECT rebuild('Gross', online => true);
SELECT *, (TABLE changed) FROM gross;
CREATE OR REPLACE FUNCTION tax(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 / 5;
SELECT rebuild('Gross', rows => 'true');
CREATE OR REPLACE FUNCTION tax(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 / 10;
SELECT *, (TABLE changed) FROM gross;
SELECT resume('Gross');

-- An aggregate's function, and the aggregate itself.
CREATE OR REPLACE FUNCTION step(int, int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 - $2';
TABLE changed;
SELECT rebuild('Total');
CALL catch_up();
SELECT *, (TABLE changed) FROM total;
CREATE OR REPLACE AGGREGATE total(int) (sfunc = step, stype = int, initcond = 1);
TABLE changed;

\i test/sql/include/teardown.psql
