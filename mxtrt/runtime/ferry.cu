// Carries a call's inputs in, or its outputs out, and watches their values on the way.
//
// As part of the CUDA graph it spares calls the separate copies, each of which waits for a copy
// engine. Each trip has a run of blocks to itself.

constexpr int TRIPS = 16, THREADS = 256;

struct Trip {
    // The caller's address. 0 if there is none, and negated if the graph works there in place: in
    // both cases the values are only watched.
    long long theirs;
    char* ours;  // 16-byte aligned
    long long bytes;
    float limit;   // for floats: raise the alarm at a NaN or a larger magnitude. 0 for none
    unsigned end;  // the first block of the next trip
};

struct Trips {
    Trip at[TRIPS];
};

__device__ bool beyond(unsigned bits, float limit) {
    return !(fabsf(__uint_as_float(bits)) <= limit);
}

extern "C" __global__ void __launch_bounds__(THREADS) ferry(
    const Trips trips, int* alarm, int inward) {
    unsigned index = 0, start = 0;
    while (blockIdx.x >= trips.at[index].end) start = trips.at[index++].end;
    Trip trip = trips.at[index];
    long long first = (blockIdx.x - start) * THREADS + threadIdx.x;
    long long step = (trip.end - start) * THREADS;

    float limit = trip.limit;
    bool carry = trip.theirs > 0, bad = false;
    if (!carry && !limit) return;
    char* theirs = trip.theirs ? reinterpret_cast<char*>(llabs(trip.theirs)) : trip.ours;
    const char* from = inward || !carry ? theirs : trip.ours;
    char* to = inward ? trip.ours : theirs;

    long long whole = size_t(theirs) % 16 ? 0 : trip.bytes / 16;
    for (long long i = first; i < whole; i += 4 * step) {
        uint4 v[4] = {};  // four loads are under way before the first store
#pragma unroll
        for (int k = 0; k < 4; ++k)
            if (i + k * step < whole) v[k] = reinterpret_cast<const uint4*>(from)[i + k * step];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            if (carry && i + k * step < whole) reinterpret_cast<uint4*>(to)[i + k * step] = v[k];
            bad |= beyond(v[k].x, limit) | beyond(v[k].y, limit);
            bad |= beyond(v[k].z, limit) | beyond(v[k].w, limit);
        }
    }
    for (long long i = 16 * whole + first; i < trip.bytes; i += step) {
        if (carry) to[i] = from[i];
        if (limit && i % 4 == 0) bad |= beyond(*reinterpret_cast<const unsigned*>(from + i), limit);
    }
    // The alarm is in host memory, which takes writes one at a time.
    if (__syncthreads_or(limit && bad) && threadIdx.x == 0) *alarm = 1;
}
