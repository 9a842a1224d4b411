/*
 * cores.c
 *		How many processor cores this server may use.
 *
 * A container usually sees all cores of its host, and is held to a quota of their time.
 * Processes beyond that quota would only be throttled together.
 */
#include "postgres.h"

#include <sched.h>
#include <unistd.h>

#include "storage/fd.h"

#include "base/cores.h"

/* Reads up to two numbers from the start of a file.  What is not there, or is "max", stays as it was. */
static void
read_numbers(const char *directory, const char *name, int64 *first, int64 *second)
{
	FILE *file = AllocateFile(psprintf("%s/%s", directory, name), "r");
	char line[64];
	char *rest;

	if (file == NULL)
		return;
	if (fgets(line, sizeof(line), file) != NULL && isdigit((unsigned char) line[0]))
	{
		*first = strtoi64(line, &rest, 10);
		if (second != NULL)
			*second = strtoi64(rest, NULL, 10);
	}
	FreeFile(file);
}

/* Lowers a number of cores to the quota of a control group, and of each group above it. */
static int64
apply_quotas(int64 cores, const char *mount, char *group)
{
	for (char *end = group + strlen(group); end != NULL; end = strrchr(group, '/'))
	{
		int64 quota = 0;
		int64 period = 0;
		char *directory;

		*end = '\0';
		directory = psprintf("%s%s", mount, group);
		read_numbers(directory, "cpu.max", &quota, &period);
		read_numbers(directory, "cpu.cfs_quota_us", &quota, NULL);
		read_numbers(directory, "cpu.cfs_period_us", &period, NULL);
		if (quota > 0 && period > 0)
			cores = Min(cores, (quota + period / 2) / period);
	}
	return cores;
}

/* The cores that this process may run on, or fewer if its quota pays for fewer.  At least one. */
int
cores_count(void)
{
	int64 cores = sysconf(_SC_NPROCESSORS_ONLN);
	FILE *groups = AllocateFile("/proc/self/cgroup", "r");
	char line[MAXPGPATH];

#ifdef CPU_COUNT
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
		cores = CPU_COUNT(&allowed);
#endif

	/* A line is "id:controllers:path".  Version 2 of control groups names no controllers. */
	while (groups != NULL && fgets(line, sizeof(line), groups) != NULL)
	{
		char *path = strchr(line, '/');

		line[strcspn(line, "\n")] = '\0';
		if (path != NULL && strncmp(line, "0::", 3) == 0)
			cores = apply_quotas(cores, "/sys/fs/cgroup", path);
		else if (path != NULL && (strstr(line, ":cpu:") != NULL || strstr(line, ":cpu,") != NULL))
			cores = apply_quotas(cores, "/sys/fs/cgroup/cpu", path);
	}
	if (groups != NULL)
		FreeFile(groups);
	return (int) Max(cores, 1);
}
