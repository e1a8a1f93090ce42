// Softmax or its gradient on the CPU. Threads take shares of the tasks in turn. A task is one chunk of
// each of a few neighbouring lines, which is widened into the thread's buffer and worked on there.
// Vectors run along a line; or, if the job is `across`, over neighbouring lines.
//
// Lines of several chunks take two jobs: one that only SUMS, and one that only WRITES.
//% include "cpu/softmax_rule.h"

enum { TENSORS = INPUTS + 1, OUT = INPUTS, SUMS = 1, WRITES = 2, ROUNDS = 8 };

// `Job` in ops/softmax/native.py mirrors this.
typedef struct {
  char* tensors[3];
  const int64_t *shape, *strides;  // the strides are in bytes, for one tensor after another
  Value* totals;                   // top and sum: of each chunk if it SUMS, and of each line if it WRITES
  char* buffers;
  int64_t buffer_bytes, axes, across, width, chunk, passes, threads, tasks, turns;
} Job;

typedef struct {
  char* starts[TENSORS];
  int64_t along[TENSORS], across[TENSORS];
  int64_t lines, length, passes, totals_apart;
  Value* totals;
} Task;

INLINE int64_t least(int64_t x, int64_t y) { return x < y ? x : y; }
INLINE int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }

static Task task_of(const Job* job, int64_t number) {
  const int64_t axes = job->axes, length = job->shape[axes - 1], inner = job->shape[axes - 2];
  const int64_t chunks = ceil_div(length, job->chunk), groups = ceil_div(inner, job->width);
  const int64_t chunk = number % chunks, first = number / chunks % groups * job->width, outer = number / chunks / groups;
  Task task = {.lines = least(job->width, inner - first), .length = least(job->chunk, length - chunk * job->chunk), .passes = job->passes};
  task.totals_apart = job->passes == SUMS ? 2 * chunks : 2;
  if (chunks > 1) task.totals = job->totals + (outer * inner + first) * task.totals_apart + (job->passes == SUMS ? 2 * chunk : 0);
  for (int t = 0; t < TENSORS; ++t) {
    const int64_t* strides = job->strides + t * axes;
    task.along[t] = strides[axes - 1], task.across[t] = strides[axes - 2];
    task.starts[t] = job->tensors[t] + first * task.across[t] + chunk * job->chunk * task.along[t];
    for (int64_t axis = axes - 3, rest = outer; axis >= 0; rest /= job->shape[axis--]) task.starts[t] += rest % job->shape[axis] * strides[axis];
  }
  return task;
}

// The top and the scale that give the results of a column, whose first lane is the task's `line`.
INLINE Total prepare(const Task* task, Column column, const Soon* soon, int64_t line, int folded) {
  const int64_t lines = folded ? 1 : least(LANES, task->lines - line);
  Total total = {0};
  if (task->passes & SUMS) {
    total.top = top_of(column, folded);
    total.sum = sum_of(column, soon, total.top, folded);
    for (int i = 0; task->passes == SUMS && i < lines; ++i) {
      Value* const to = task->totals + (line + i) * task->totals_apart;
      to[0] = total.top[i], to[1] = total.sum[i];
    }
  } else {
    for (int i = 0; i < LANES; ++i) {
      const Value* const from = task->totals + (line + i % lines) * task->totals_apart;
      total.top[i] = from[0], total.sum[i] = from[1];
    }
    for (int64_t row = 0; row < column.rows; ++row) term(column, row, total.top);
  }
  return (Total){total.top, scale_of(total.sum, folded)};
}

// Each input has its own columns, of an odd length so that they do not crowd into one cache set.
INLINE int64_t pitch_of(int64_t rows) { return rows | 1; }

INLINE Column column_of(Vector* buffer, int64_t index, int64_t rows) {
  return (Column){buffer + index * INPUTS * pitch_of(rows), buffer + (index * INPUTS + INPUTS - 1) * pitch_of(rows), rows};
}

static void work_along(const Task task, Vector* buffer) {
  const int64_t rows = ceil_div(task.length, LANES);
  const Column column = column_of(buffer, 0, rows);
  for (int64_t line = 0; line < task.lines; ++line) {
    Soon soon;
    for (int t = 0; t < TENSORS; ++t) {
      const char* const start = task.starts[t] + line * task.across[t];
      if (t != OUT) load_run(buffer + t * pitch_of(rows), 1, start, task.along[t], task.length, PADDING);
      soon.starts[t] = start + (t != OUT) * task.across[t], soon.steps[t] = LANES * task.along[t];
    }
    const Total total = prepare(&task, column, &soon, line, 1);
    if (task.passes & WRITES)
      STORE_RUN(task.starts[OUT] + line * task.across[OUT], task.along[OUT], task.length, row, result(column, row, total.top, total.sum))
  }
}

static void work_across(const Task task, Vector* buffer) {
  const int64_t columns = ceil_div(task.lines, LANES), rows = task.length;
  for (int t = 0; t < INPUTS; ++t)
    for (int64_t row = 0; row < rows; ++row)
      load_run(buffer + t * pitch_of(rows) + row, INPUTS * pitch_of(rows), task.starts[t] + row * task.along[t], task.across[t], task.lines, 0);
  Total totals[columns];
  for (int64_t i = 0; i < columns; ++i) {
    Soon soon;
    for (int t = 0; t < TENSORS; ++t)
      soon.starts[t] = task.starts[t] + (i * LANES + (t != OUT) * task.lines) * task.across[t], soon.steps[t] = task.along[t];
    totals[i] = prepare(&task, column_of(buffer, i, rows), &soon, i * LANES, 0);
  }
  for (int64_t row = 0; task.passes & WRITES && row < rows; ++row)
    STORE_RUN(task.starts[OUT] + row * task.along[OUT], task.across[OUT], task.lines, i, result(column_of(buffer, i, rows), row, totals[i].top, totals[i].sum))
}

// Each thread of pool.c calls this with a seat of its own.
void work(Job* job, long seat) {
  Vector* const buffer = (Vector*)(job->buffers + seat * job->buffer_bytes);
  // Shares that are worked on at once lie far apart. Threads that meet on a new page each clear it.
  const int64_t shares = ROUNDS * job->threads;
  for (int64_t turn; (turn = __atomic_fetch_add(&job->turns, 1, __ATOMIC_RELAXED)) < shares;) {
    const int64_t share = turn % job->threads * ROUNDS + turn / job->threads;
    for (int64_t number = share * job->tasks / shares; number < (share + 1) * job->tasks / shares; ++number)
      (job->across ? work_across : work_along)(task_of(job, number), buffer);
  }
}
