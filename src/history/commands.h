/*
 * commands.h
 *		Guards the events against TRUNCATE, COPY, and partitions that go or come.
 */
#ifndef PD_COMMANDS_H
#define PD_COMMANDS_H

extern void commands_install_hook(void);

#endif
