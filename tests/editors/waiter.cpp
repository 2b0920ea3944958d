// Says when any process of its user may attach to it. It then waits in its own code, so that a stop has a source.
#include <sys/prctl.h>
#include <unistd.h>

volatile int marker = 4242;

int main() {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    alarm(60);
    write(STDOUT_FILENO, "ready\n", 6);
    while (marker) {}
}
