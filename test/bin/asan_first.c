/*
 * asan_first.c
 *		Starts AddressSanitizer before any library's constructor runs.
 *
 * Preloaded into a program that is not instrumented, it otherwise starts at the
 * first malloc().  In Debian's server that call comes from inside newlocale(),
 * and leaves the C library's locale lock held for ever.
 */
extern void __asan_init(void);

static void __attribute__((constructor)) start_sanitizer(void)
{
	__asan_init();
}
