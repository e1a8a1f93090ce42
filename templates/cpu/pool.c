// Threads that help with one job at a time. Starting them takes as long as a million elements do,
// so they stay: awake for a moment after a job, and then asleep.
//
// A helper joins a job by taking one of its seats. Nobody waits for one that comes late, so
// `work` must finish the job whichever seats are taken.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

typedef void Work(void* job, long seat);

static const double AWAKE_SECONDS = 1e-3;

static struct Pool {
  pthread_mutex_t sleep;
  pthread_cond_t alarm;
  atomic_long in_use, jobs, seats, busy;
  long helpers;
  Work* work;
  void* job;
} pool;

static void reset(void) { pool = (struct Pool){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}; }

// The child of a fork has none of the threads.
__attribute__((constructor)) static void set_up(void) { reset(), pthread_atfork(NULL, NULL, reset); }

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void* help(void* unused) {
  for (double bedtime = 0;;) {
    const long seen = pool.jobs;
    ++pool.busy;  // before the seat is taken, so that the job outlasts its use
    const long seat = pool.seats--;
    if (seat > 0) pool.work(pool.job, seat), bedtime = now() + AWAKE_SECONDS;
    --pool.busy;

    while (pool.jobs == seen && now() < bedtime) sched_yield();
    if (pool.jobs != seen) continue;
    pthread_mutex_lock(&pool.sleep);
    while (pool.jobs == seen) pthread_cond_wait(&pool.alarm, &pool.sleep);
    pthread_mutex_unlock(&pool.sleep);
  }
  return unused;
}

// The caller has seat 0. It works alone if another caller has the helpers, or none can start.
void run(Work* work, void* job, long threads) {
  if (threads == 1 || atomic_exchange(&pool.in_use, 1)) {
    work(job, 0);
    return;
  }
  pool.work = work, pool.job = job, pool.seats = threads - 1;
  pthread_mutex_lock(&pool.sleep);
  ++pool.jobs;
  pthread_mutex_unlock(&pool.sleep);
  pthread_cond_broadcast(&pool.alarm);
  for (pthread_t thread; pool.helpers < threads - 1 && !pthread_create(&thread, NULL, help, NULL); ++pool.helpers) pthread_detach(thread);

  work(job, 0);
  pool.seats = 0;
  while (pool.busy) sched_yield();
  pool.in_use = 0;
}
