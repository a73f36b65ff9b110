// Raises `alarm` if any value is NaN or beyond its buffer's limit. One row of blocks for a buffer.

struct Watched {
    const float* values;  // 16-byte aligned, and padded with zeros to a multiple of four
    long long size;
    double limit;
};

extern "C" __global__ void watch(const Watched* table, int* alarm) {
    Watched buffer = table[blockIdx.y];
    float limit = buffer.limit;
    long long step = gridDim.x * blockDim.x;
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; 4 * i < buffer.size; i += step) {
        float4 v = reinterpret_cast<const float4*>(buffer.values)[i];
        if (!(fabsf(v.x) <= limit && fabsf(v.y) <= limit && fabsf(v.z) <= limit && fabsf(v.w) <= limit))
            *alarm = 1;
    }
}
