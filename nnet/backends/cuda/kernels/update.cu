// The optimizer's step, on one segment of the flat buffers, and the clock that it reads.
#include "arguments.cuh"
#include "machine.cuh"

// Calls visit(offset) for this thread's packs of four.
template <class Visit> DEVICE void visit_packs(long long start, long long stop, Visit visit) {
    for (long long i = start + 4 * global_thread(); i < stop; i += 4LL * gridDim.x * THREADS) visit(i);
}

DEVICE bool is_finite(double value) { return value - value == 0; }

// Graphs freeze their kernels' arguments, so what changes from step to step goes through memory.
// With `chained`, a loss that is not finite stays so, and holds back every later update.
__global__ void start_step(long long *counters, double *scalars, long long step, double rate,
                           int chained) {
    counters[STEP] = step;
    counters[FIRST_POSITION] = 0;
    scalars[RATE] = rate;
    if (!chained || is_finite(scalars[LOSS])) scalars[LOSS] = 0;
}

__global__ void start_pass(long long *counters, long long position) {
    counters[FIRST_POSITION] = position;
}

__global__ void sum_squares(const float *gradients, long long start, long long stop, double *parts,
                            int first_part) {
    double sum[1] = {};
    visit_packs(start, stop, [&](long long at) {
        Pack<4> gradient = load<4>(gradients + at);
        EACH(i, 4) sum[0] += double(gradient[i]) * gradient[i];
    });
    sum_block(sum, 1);
    if (threadIdx.x == 0) parts[first_part + blockIdx.x] = sum[0];
}

__global__ void follow_statistics(float *values, const float *totals, long long start, long long stop,
                                  float observations, float rate, const double *scalars) {
    if (!is_finite(scalars[LOSS])) return;
    visit_packs(start, stop, [&](long long at) {
        Pack<4> value = load<4>(values + at), total = load<4>(totals + at);
        EACH(i, 4) value[i] += rate * (total[i] / observations - value[i]);
        store(values + at, value);
    });
}

// `squares` is the whole gradient's squared length, where that is clipped. The segment sat out
// `missed` of the earlier steps.
__global__ void update(float *values, const float *gradients, float *velocities, float *energies,
                       long long start, long long stop, Rule rule, const double *squares,
                       const long long *counters, const double *scalars, long long missed) {
    if (!is_finite(scalars[LOSS])) return;
    float rate = rule.rate * scalars[RATE], steps = counters[STEP] + 1 - missed;
    float clipping = squares ? rule.clip_norm / fmaxf(rule.clip_norm, sqrt(*squares)) : 1;
    // Adam's averages start at zero, and have so far gathered only these shares of their weight.
    float share = -expm1f(steps * log1pf(-rule.rest));
    float energy_share = -expm1f(steps * log1pf(-rule.energy_rest));
    visit_packs(start, stop, [&](long long at) {
        Pack<4> value = load<4>(values + at), gradient = load<4>(gradients + at);
        Pack<4> velocity = load<4>(velocities + at);
        Pack<4> second_moment = rule.adam ? load<4>(energies + at) : filled<4>(0);
        EACH(i, 4) {
            float g = gradient[i] * clipping;
            if (rule.decoupled) value[i] *= 1 - rate * rule.decay;
            else g += rule.decay * value[i];
            if (rule.adam) {
                velocity[i] += rule.rest * (g - velocity[i]);
                second_moment[i] += rule.energy_rest * (g * g - second_moment[i]);
                value[i] -= rate * velocity[i] / share / (sqrtf(second_moment[i] / energy_share) + rule.epsilon);
            } else {
                velocity[i] = rule.momentum * velocity[i] + g;
                value[i] -= rate * (rule.nesterov ? rule.momentum * velocity[i] + g : velocity[i]);
            }
        }
        store(values + at, value);
        store(velocities + at, velocity);
        if (rule.adam) store(energies + at, second_moment);
    });
}
