/* Runs exported routines on the arrays in the files NAME.0, NAME.1 and so on.
 *
 * It does so twice: directly, and then from a CUDA graph in a new context. Each time, it saves
 * every array, as NAME.0.direct and as NAME.0.graph. "cases.h" defines `cases`.
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  const char *name;
  int arrays;
  size_t (*workspace_bytes)(void);
  CUresult (*launch)(const CUdeviceptr *arrays, CUdeviceptr workspace, CUstream stream);
  CUresult (*fallbacks)(uint64_t *count);
} Case;

#include "cases.h"

#define MOST_ARRAYS 16
#define EXPECT(wanted, call) expect(wanted, (int)(call), #call)
#define TRY(call) EXPECT(CUDA_SUCCESS, call)

static const char *doing = "starting";
static char host[1 << 24];

static void expect(int wanted, int got, const char *call) {
  if (got == wanted) return;
  fprintf(stderr, "%s: %s gave %d, and not %d\n", doing, call, got, wanted);
  exit(1);
}

static FILE *file_of(const char *name, int array, const char *suffix, const char *mode) {
  char path[256];
  snprintf(path, sizeof path, "%s.%d%s", name, array, suffix);
  FILE *file = fopen(path, mode);
  EXPECT(1, file != NULL);
  return file;
}

/* Allocates the arrays that do not exist yet, and fills all from their files. */
static void fill(const Case *c, CUdeviceptr *arrays, size_t *sizes) {
  for (int i = 0; i < c->arrays; ++i) {
    FILE *file = file_of(c->name, i, "", "rb");
    sizes[i] = fread(host, 1, sizeof host, file);
    fclose(file);
    if (!arrays[i]) TRY(cuMemAlloc(&arrays[i], sizes[i]));
    TRY(cuMemcpyHtoD(arrays[i], host, sizes[i]));
  }
  TRY(cuCtxSynchronize());
}

static void run(const Case *c, int from_graph) {
  CUdeviceptr arrays[MOST_ARRAYS] = {0}, workspace = 0;
  size_t sizes[MOST_ARRAYS];
  CUstream stream;
  uint64_t fallbacks;
  doing = c->name;
  if (c->workspace_bytes()) {
    TRY(cuMemAlloc(&workspace, c->workspace_bytes()));
    TRY(cuMemsetD8(workspace, 0xff, c->workspace_bytes()));
  }
  fill(c, arrays, sizes);
  TRY(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  ++arrays[0];
  EXPECT(CUDA_ERROR_MISALIGNED_ADDRESS, c->launch(arrays, workspace, stream));
  --arrays[0];
  TRY(c->launch(arrays, workspace, stream));
  TRY(cuCtxSynchronize());
  if (from_graph) {
    CUgraph graph;
    CUgraphExec executable;
    fill(c, arrays, sizes);
    TRY(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    TRY(c->launch(arrays, workspace, stream));
    TRY(cuStreamEndCapture(stream, &graph));
    TRY(cuGraphInstantiateWithFlags(&executable, graph, 0));
    TRY(cuGraphLaunch(executable, stream));
    TRY(cuCtxSynchronize());
  }

  for (int i = 0; i < c->arrays; ++i) {
    FILE *file = file_of(c->name, i, from_graph ? ".graph" : ".direct", "wb");
    TRY(cuMemcpyDtoH(host, arrays[i], sizes[i]));
    EXPECT(1, fwrite(host, sizes[i], 1, file));
    fclose(file);
  }
  TRY(c->fallbacks(&fallbacks));
  printf("%s %llu\n", c->name, (unsigned long long)fallbacks);
}

int main(void) {
  CUdevice device;
  TRY(cuInit(0));
  TRY(cuDeviceGet(&device, 0));
  for (int from_graph = 0; from_graph < 2; ++from_graph) {
    CUcontext context;
    TRY(cuDevicePrimaryCtxRetain(&context, device));
    TRY(cuCtxSetCurrent(context));
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; ++i) run(&cases[i], from_graph);
    TRY(cuCtxSetCurrent(NULL));
    TRY(cuDevicePrimaryCtxRelease(device)); /* That destroys it, with all its memory. */
  }
  return 0;
}
