// The best scores of each row, best first. mxtrt/export/primitives.py defines the meaning.
//
// `shortlist` cuts each tile of a row down to at most `room` candidates, and `rank` does the same
// to a row's candidates and sorts them. Both run with THREADS threads in a block.

constexpr int THREADS = 1024;
constexpr int PER_THREAD = 8;
constexpr int SHARED_KEYS = 4096;
constexpr unsigned ALL_LANES = 0xffffffffu;

// A score above its inverted index: keys are distinct, a larger one is better, and 0 is no key.
using Key = unsigned long long;

__device__ Key make_key(float score, unsigned index) {
    unsigned bits = __float_as_uint(score == 0.0f ? 0.0f : score);
    return Key(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~index;
}

__device__ float score_of(Key key) {
    unsigned bits = key >> 32;
    return __uint_as_float(bits >> 31 ? bits & 0x7fffffffu : ~bits);
}

// A key that at least `count` and at most `room` of the block's keys reach, found byte by byte.
// `each(f)` calls f on this thread's keys. There must be more than `room` keys.
template <class Each>
__device__ Key cutoff(Each each, int count, int room) {
    __shared__ int histogram[256];
    __shared__ int4 found;  // the byte, and how many keys are above its bucket and down to it
    Key prefix = 0, known = 0;
    int better = 0;
    for (int shift = 56;; shift -= 8) {
        if (threadIdx.x < 256) histogram[threadIdx.x] = 0;
        __syncthreads();
        each([&](Key key) {
            if ((key & known) == prefix) atomicAdd(&histogram[key >> shift & 255], 1);
        });
        __syncthreads();
        if (threadIdx.x < 32) {  // each lane takes eight buckets, the highest first
            int top = 255 - 8 * threadIdx.x, mine = 0;
            for (int i = 0; i < 8; ++i) mine += histogram[top - i];
            int sum = mine;
            for (int step = 1; step < 32; step *= 2) {
                int earlier = __shfl_up_sync(ALL_LANES, sum, step);
                if (threadIdx.x >= step) sum += earlier;
            }
            int before = better + sum - mine;
            for (int i = 0; i < 8; ++i) {
                int after = before + histogram[top - i];
                if (before < count && count <= after) found = make_int4(top - i, before, after, 0);
                before = after;
            }
        }
        __syncthreads();
        prefix |= Key(found.x) << shift;
        known |= Key(255) << shift;
        better = found.y;
        if (found.z <= room) return prefix;
    }
}

// `scores` is (rows, length, classes). Its element (n, c) has the index offset + c * length + n.
extern "C" __global__ void __launch_bounds__(THREADS) shortlist(
    const float* scores, int length, int classes, int offset, int tiles, float floor, int has_floor,
    int count, int room, Key* candidates, int capacity, int* totals, int* saw_nan) {
    __shared__ int passed, written, base;
    if (threadIdx.x == 0) passed = written = 0;
    __syncthreads();

    size_t row = blockIdx.x / tiles;
    unsigned size = length * classes, first = blockIdx.x % tiles * THREADS * PER_THREAD + threadIdx.x;
    float loaded[PER_THREAD];
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) {
        unsigned at = first + i * THREADS;
        loaded[i] = at < size ? scores[row * size + at] : 0.0f;
    }
    Key keys[PER_THREAD];
    int mine = 0;
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) {
        unsigned at = first + i * THREADS;
        keys[i] = 0;
        if (loaded[i] != loaded[i]) *saw_nan = 1;
        if (at < size && (!has_floor || loaded[i] > floor)) {
            keys[i] = make_key(loaded[i], offset + at % classes * length + at / classes);
            ++mine;
        }
    }
    if (mine) atomicAdd(&passed, mine);
    __syncthreads();
    if (passed == 0) return;

    auto each = [&](auto f) {
#pragma unroll
        for (int i = 0; i < PER_THREAD; ++i)
            if (keys[i]) f(keys[i]);
    };
    Key least = passed > room ? cutoff(each, count, room) : 0;
    mine = 0;
    each([&](Key key) { mine += key >= least; });
    int place = mine ? atomicAdd(&written, mine) : 0;
    __syncthreads();
    if (threadIdx.x == 0) base = atomicAdd(&totals[row], written);
    __syncthreads();
    each([&](Key key) {
        if (key >= least) candidates[row * capacity + base + place++] = key;
    });
}

// One block for each row. `room` is a power of two; above SHARED_KEYS, the sort happens in `spill`.
// It leaves `totals` zero for the next run.
extern "C" __global__ void __launch_bounds__(THREADS) rank(
    const Key* candidates, int capacity, int* totals, int count, int room, Key* spill,
    float* values, int* indices) {
    __shared__ Key nearby[SHARED_KEYS];
    __shared__ int taken;
    size_t row = blockIdx.x;
    int total = totals[row];
    Key* keys = room <= SHARED_KEYS ? nearby : spill + row * room;
    if (threadIdx.x == 0) taken = 0;
    __syncthreads();
    if (threadIdx.x == 0) totals[row] = 0;

    auto each = [&](auto f) {
        for (int i = threadIdx.x; i < total; i += THREADS) f(candidates[row * capacity + i]);
    };
    Key least = total > room ? cutoff(each, count, room) : 0;
    each([&](Key key) {
        if (key >= least) keys[atomicAdd(&taken, 1)] = key;
    });
    __syncthreads();

    int size = 1;
    while (size < taken) size *= 2;
    for (int i = taken + threadIdx.x; i < size; i += THREADS) keys[i] = 0;
    __syncthreads();
    for (int run = 2; run <= size; run *= 2) {  // bitonic sort, descending
        for (int gap = run / 2; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x; pair < size / 2; pair += THREADS) {
                int low = 2 * pair - (pair & (gap - 1));
                Key a = keys[low], b = keys[low + gap];
                if ((a < b) == ((low & run) == 0)) keys[low] = b, keys[low + gap] = a;
            }
            __syncthreads();
        }
    }
    for (int i = threadIdx.x; i < count; i += THREADS) {
        values[row * count + i] = i < taken ? score_of(keys[i]) : 0.0f;
        indices[row * count + i] = i < taken ? ~int(keys[i]) : -1;
    }
}
