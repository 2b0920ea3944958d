// Waits to be attached to, and lets any process of its user do that.
#include <sys/prctl.h>
#include <unistd.h>

int marker = 4242;

int main() {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    sleep(60);
}
