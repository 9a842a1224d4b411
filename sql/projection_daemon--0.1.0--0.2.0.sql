\echo Use "ALTER EXTENSION projection_daemon UPDATE" to load this file. \quit
