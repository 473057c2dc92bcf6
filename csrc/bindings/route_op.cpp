// Chooses each token's experts. `RouterSpec` in `ops/base.py` describes the rules.
#include <algorithm>
#include <cmath>

#include "bindings/ops.h"

namespace livepath {
namespace {

constexpr int kMaxExperts = 4096;

struct RouterSpec {
  bool is_sigmoid, renormalizes;
  int groups, kept_groups;
  const float *bias, *scales;  // or null
};

// Finds the `count` largest, in order. The lower index wins a tie.
void find_largest(const float* values, int size, int count, int32_t* found) {
  int held = 0;
  for (int index = 0; index < size; ++index) {
    int place = held;
    while (place > 0 && values[index] > values[found[place - 1]]) --place;
    if (place == count) continue;
    held = std::min(held + 1, count);
    std::copy_backward(found + place, found + held - 1, found + held);
    found[place] = index;
  }
}

void drop_weak_groups(const RouterSpec& router, int experts, float* selection_scores) {
  const int size = experts / router.groups, ranked_by = std::min(size, router.is_sigmoid ? 2 : 1);
  float group_scores[kMaxExperts];
  int32_t best[kMaxExperts];
  for (int group = 0; group < router.groups; ++group) {
    const float* own = selection_scores + group * size;
    find_largest(own, size, ranked_by, best);
    group_scores[group] = own[best[0]] + (ranked_by > 1 ? own[best[1]] : 0);
  }
  find_largest(group_scores, router.groups, router.groups, best);
  for (int rank = router.kept_groups; rank < router.groups; ++rank) std::fill_n(selection_scores + best[rank] * size, size, -INFINITY);
}

void route_row(const RouterSpec& router, const float* logits, int experts, int count, int32_t* chosen, float* weights) {
  const float top = *std::max_element(logits, logits + experts);
  const auto score = [&](int expert) {
    return router.is_sigmoid ? 1 / (1 + std::exp(-logits[expert])) : std::exp(logits[expert] - top);
  };
  float selection_scores[kMaxExperts];
  for (int expert = 0; expert < experts; ++expert) {
    selection_scores[expert] = (router.is_sigmoid ? score(expert) : logits[expert]) + (router.bias ? router.bias[expert] : 0);
  }
  if (router.kept_groups < router.groups) drop_weak_groups(router, experts, selection_scores);
  find_largest(selection_scores, experts, count, chosen);

  float mass = std::any_of(logits, logits + experts, [](float logit) { return std::isnan(logit); }) ? NAN : 0;
  for (int i = 0; i < count; ++i) weights[i] = score(chosen[i]);
  if (router.renormalizes) {
    for (int i = 0; i < count; ++i) mass += weights[i];
  } else if (router.is_sigmoid) {
    mass += 1;
  } else {
    for (int expert = 0; expert < experts; ++expert) mass += score(expert);
  }
  for (int i = 0; i < count; ++i) weights[i] = weights[i] / (mass + 1e-20f) * (router.scales ? router.scales[chosen[i]] : 1);
}

}  // namespace

Launch route(Array logits_array, bool is_sigmoid, bool renormalizes, int groups, int kept_groups, OptionalArray bias,
             OptionalArray scales, Array chosen_array, Array weights_array) {
  const auto logits = checked_matrix<const float>(logits_array, "logits");
  const auto chosen = checked_matrix<int32_t>(chosen_array, "experts");
  const auto weights = checked_matrix<float>(weights_array, chosen.rows, chosen.columns, "weights");
  require(logits.columns <= kMaxExperts, "logits", "has too many experts");
  require(chosen.rows == logits.rows && chosen.columns <= logits.columns, "experts", "has the wrong shape");
  require(kept_groups > 0 && kept_groups <= groups && logits.columns % groups == 0, "the groups", "do not suit the experts");
  const RouterSpec router{is_sigmoid, renormalizes, groups, kept_groups, optional_vector(bias, logits.columns, "bias"),
                          optional_vector(scales, logits.columns, "scales")};
  return for_each_row(logits.rows, logits.columns * chosen.columns,
                      hold({logits_array, py::cast(bias), py::cast(scales), chosen_array, weights_array}),
                      [=](const KernelSet&, int row) {
                        route_row(router, logits[row], logits.columns, chosen.columns, chosen[row], weights[row]);
                      });
}

}  // namespace livepath
