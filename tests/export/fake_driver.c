/* A CUDA driver that runs nothing, and writes down each launch.
 *
 * Its cubins are texts: the bytes of the kernel's arguments, its name, and a digest of its source.
 * Device memory is the host's.
 */
#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

int fake_capability, fake_version, fake_failing_loads, fake_loads;
char fake_log[1 << 20];
static size_t logged;
static uint64_t fallbacks = 7;

/* Each thread has a context of its own, in which it must find and prepare its functions. */
static _Thread_local struct Function {
  const char *cubin;
  int shared_bytes;
} functions[64];
static _Thread_local size_t found;
static _Thread_local bool has_no_context;

__attribute__((constructor)) void fake_reset(void) {
  fake_capability = 90, fake_version = 13000;
  fake_failing_loads = fake_loads = 0;
  fake_log[logged = 0] = 0;
  found = 0, has_no_context = false;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **arguments, void **extra) {
  const struct Function *function = (const struct Function *)f;
  if (function < functions || function >= functions + found) return CUDA_ERROR_INVALID_HANDLE;
  if (extra || (int)c->sharedMemBytes > function->shared_bytes) return CUDA_ERROR_INVALID_VALUE;
  char line[16384], *end = line;
  end += sprintf(end, "%s grid=%u,%u,%u block=%u,%u,%u shared=%u stream=%p", function->cubin,
                 c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                 c->sharedMemBytes, (void *)c->hStream);
  for (const CUlaunchAttribute *a = c->attrs; a < c->attrs + c->numAttrs; ++a)
    end += sprintf(end, " attribute%d=%u,%u,%u", a->id, a->value.clusterDim.x,
                   a->value.clusterDim.y, a->value.clusterDim.z);
  end += sprintf(end, " arguments=");
  for (int i = 0; i < atoi(function->cubin); ++i)
    end += sprintf(end, "%02x", ((unsigned char *)arguments[0])[i]);
  *end++ = '\n';
  const size_t size = (size_t)(end - line), at = __atomic_fetch_add(&logged, size, __ATOMIC_RELAXED);
  if (at + size >= sizeof fake_log) return CUDA_ERROR_OUT_OF_MEMORY;
  memcpy(fake_log + at, line, size);
  return CUDA_SUCCESS;
}

const char *fake_launches(void) { return fake_log[logged] = 0, fake_log; }

/* A map is a hash of all that it was made from, with the bit set that some drivers leave set. */
static CUresult start_map(CUtensorMap *map, int type, cuuint32_t rank, void *address) {
  if ((uintptr_t)map % 64 || (uintptr_t)address % 16 || rank > 5) return CUDA_ERROR_INVALID_VALUE;
  *map = (CUtensorMap){{(uintptr_t)address, 1 << 21, (cuuint64_t)type, rank}};
  return CUDA_SUCCESS;
}

#define MIX(values, count) \
  for (cuuint32_t i = 0; i < (count); ++i) \
  map->opaque[15] = map->opaque[15] * 1000003 + (cuuint64_t)(values)[i] + 1

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *shape, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  const cuuint32_t modes[] = {interleave, swizzle, promotion, fill};
  if (start_map(map, (int)type, rank, address)) return CUDA_ERROR_INVALID_VALUE;
  MIX(shape, rank); MIX(strides, rank - 1); MIX(box, rank); MIX(steps, rank); MIX(modes, 4);
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                 void *address, const cuuint64_t *shape, const cuuint64_t *strides,
                                 const int *lower, const int *upper, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  const cuuint32_t modes[] = {channels, pixels, interleave, swizzle, promotion, fill};
  if (start_map(map, (int)type, rank, address)) return CUDA_ERROR_INVALID_VALUE;
  MIX(shape, rank); MIX(strides, rank - 1); MIX(lower, rank - 2); MIX(upper, rank - 2);
  MIX(steps, rank); MIX(modes, 6);
  return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *, void **, unsigned,
                           CUlibraryOption *, void **, unsigned) {
  if (fake_failing_loads) return --fake_failing_loads, CUDA_ERROR_OUT_OF_MEMORY;
  __atomic_fetch_add(&fake_loads, 1, __ATOMIC_RELAXED);
  return *library = (CUlibrary)code, CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
  *kernel = (CUkernel)library;
  return strstr((const char *)library, name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  size_t i = 0;
  while (i < found && functions[i].cubin != (const char *)kernel) ++i;
  if (i == COUNT(functions)) return CUDA_ERROR_OUT_OF_MEMORY;
  if (i == found) functions[found++] = (struct Function){(const char *)kernel, 0};
  return *function = (CUfunction)&functions[i], CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
  return ((struct Function *)function)->shared_bytes = value, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  const bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  return *value = is_major ? fake_capability / 10 : fake_capability % 10, CUDA_SUCCESS;
}

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUlibrary, const char *) {
  return *address = (uintptr_t)&fallbacks, *bytes = sizeof fallbacks, CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return *device = 0, has_no_context ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) { return has_no_context = !context, CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = fake_version, CUDA_SUCCESS; }

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return memcpy(to, (void *)from, bytes), CUDA_SUCCESS;
}

/* Only program.c needs the rest. */

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return memcpy((void *)to, from, bytes), CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return *address = (uintptr_t)aligned_alloc(256, (bytes + 255) / 256 * 256), CUDA_SUCCESS;
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t bytes) {
  return memset((void *)to, byte, bytes), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
  return *context = (CUcontext)functions, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return found = 0, CUDA_SUCCESS; }
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int) { return *device = 0, CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream *stream, unsigned) { return *stream = NULL, CUDA_SUCCESS; }
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) { return CUDA_SUCCESS; }
CUresult cuStreamEndCapture(CUstream, CUgraph *) { return CUDA_SUCCESS; }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *, CUgraph, unsigned long long) { return CUDA_SUCCESS; }
CUresult cuGraphLaunch(CUgraphExec, CUstream) { return CUDA_SUCCESS; }
