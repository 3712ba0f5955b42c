// Works on files that are only in the bucket while a timer fires, with no SA_RESTART and no retry on EINTR.
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#define MUST(call) ({ long result = (call); if (result < 0) err(1, #call); result; })

static volatile sig_atomic_t signals;
static void count(int number) { signals++; }

int main(void) {
	MUST(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count}, NULL));
	MUST(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL));

	DIR *dir = opendir("cold");
	if (!dir) err(1, "opendir");
	for (errno = 0; readdir(dir);) {}
	if (errno) err(1, "readdir");

	static char buffer[1 << 16];
	long total = 0, n, fd = MUST(open("cold/a", O_RDONLY));
	while ((n = MUST(read(fd, buffer, sizeof buffer)))) total += n;

	struct stat st;
	MUST(stat("cold/deeper/b", &st));
	fd = MUST(open("cold/deeper/b", O_WRONLY | O_APPEND));
	MUST(write(fd, "c", 1));
	MUST(fsync(fd));
	MUST(close(fd));
	MUST(rename("cold/deeper/b", "cold/deeper/c"));

	// Signals that arrive during one call count once.
	if (signals < 2) errx(1, "only %d signals arrived", signals);
	printf("read %ld bytes\n", total);
}
