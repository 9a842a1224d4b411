/*
 * worker.h
 *		A worker: one database's tasks, one at a time.
 */
#ifndef PD_WORKER_H
#define PD_WORKER_H

extern PGDLLEXPORT void projection_daemon_worker_main(Datum arg);

#endif
