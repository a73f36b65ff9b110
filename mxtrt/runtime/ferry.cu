// Carries a call's inputs in, or its outputs out, and watches their values on the way.
//
// As part of the CUDA graph it spares small calls the separate copies, each of which waits for a
// copy engine. The caller's side of a trip changes with every call, so it is read from `bases`,
// in host memory. One row of blocks serves each buffer.

struct Trip {
    char* ours;        // 16-byte aligned
    long long bytes;
    long long base;    // the caller's side is at bases[base] + offset; nowhere if bases[base] is 0
    long long offset;
    double limit;      // for floats: raise the alarm at a NaN or a larger magnitude. 0 for none
};

__device__ bool beyond(unsigned bits, float limit) {
    return !(fabsf(__uint_as_float(bits)) <= limit);
}

extern "C" __global__ void ferry(const Trip* trips, char* const* bases, int inward, int* alarm) {
    __shared__ char* base;
    Trip trip = trips[blockIdx.y];
    long long first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
    if (16ll * blockIdx.x * blockDim.x >= trip.bytes) return;
    if (threadIdx.x == 0) base = bases[trip.base];
    __syncthreads();

    float limit = trip.limit;
    if (!base && !limit) return;
    char* theirs = base ? base + trip.offset : trip.ours;
    const char* __restrict__ from = inward ? theirs : trip.ours;
    char* __restrict__ to = inward ? trip.ours : theirs;
    bool bad = false;

    long long done = size_t(theirs) % 16 ? 0 : trip.bytes / 16 * 16;
#pragma unroll 4
    for (long long i = first; i < done / 16; i += step) {
        uint4 v = reinterpret_cast<const uint4*>(from)[i];
        if (base) reinterpret_cast<uint4*>(to)[i] = v;
        bad |= beyond(v.x, limit) | beyond(v.y, limit) | beyond(v.z, limit) | beyond(v.w, limit);
    }
    for (long long i = done + first; i < trip.bytes; i += step) {
        if (base) to[i] = from[i];
        if (limit && i % 4 == 0) bad |= beyond(*reinterpret_cast<const unsigned*>(from + i), limit);
    }
    if (limit && bad) *alarm = 1;
}
