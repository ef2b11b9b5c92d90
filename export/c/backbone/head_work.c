/* The stages of each job, which edgecl_work goes through. They follow edgecl/engines/numpy/learner.py MAC for MAC.
 *
 * A stage gives EDGECL_WORKING if the call may do no more, and otherwise enters the next or ends the job.
 */
#include "head.h"

edgecl_status ecl_ready(edgecl_learner *learner) {
    if (!learner || learner->is_predictor) return EDGECL_BAD_ARGUMENT;
    if (learner->work.job) return EDGECL_BUSY;
    learner->fault = EDGECL_OK;
    return EDGECL_OK;
}

static edgecl_status enter(edgecl_learner *learner, int stage) {
    learner->work.stage = (uint8_t)stage, learner->work.had_head = learner->has_head;
    memset(&learner->work.of, 0, sizeof learner->work.of);
    return EDGECL_OK;
}

static edgecl_status end(edgecl_learner *learner) {
    learner->work.job = ECL_IDLE;
    return learner->fault;
}

edgecl_status ecl_begin(edgecl_learner *learner, int job, int stage, uint32_t argument) {
    learner->work.job = (uint8_t)job, learner->work.argument = (uint16_t)argument;
    return enter(learner, stage);
}

/* Puts features in the map's vector, with their groups scaled. */
edgecl_status ecl_take_features(edgecl_learner *learner, const float *features) {
    for (uint32_t at = 0; at < MODEL.features; at++)
        if (!ecl_is_finite(features[at])) return EDGECL_BAD_FEATURES;
    ecl_scale_groups(memmove(PART(float, vector), features, MODEL.features * sizeof(float)));
    return EDGECL_OK;
}

static edgecl_status embed(edgecl_learner *learner) {
    ecl_work *work = &learner->work;
    float *features = work->job == ECL_EMBED ? work->given.features : PART(float, vector);
    const uint8_t *image = work->of.embedding.image;
    if (!MODEL.embed(image, PART(uint8_t, scratch), features, &work->of.embedding.progress, &work->allowance))
        return EDGECL_WORKING;
    if (work->job == ECL_EMBED) return end(learner);
    const edgecl_status status = ecl_take_features(learner, features);
    if (status) return status;
    return enter(learner, work->job == ECL_LEARN ? ECL_CHOOSING : learner->has_head ? ECL_ANSWERING : ECL_SOLVING);
}

static void spend(edgecl_learner *learner, uint64_t macs) {
    learner->now.spent += macs;
    if (MODEL.earned_macs) learner->now.balance -= macs;
}

/* Pays for the exact head, if the log has changed and the balance allows. */
bool ecl_pay_for_solving(edgecl_learner *learner) {
    const uint64_t macs = ecl_solve_macs(learner);
    if (!learner->now.unsolved || (MODEL.earned_macs && macs > learner->now.balance)) return false;
    spend(learner, macs);
    learner->now.unsolved = 0;
    return true;
}

static uint64_t update_macs(edgecl_learner *learner, uint32_t label) {
    return (uint64_t)(PART(uint16_t, class_sizes)[label] + MODEL.rank + 1) * MODEL.features;
}

/* Counts a new photo and pays for it. `evicted` is the class that lost one, or `label`. Gives whether to solve. */
static bool count_photo(edgecl_learner *learner, uint32_t label, uint32_t evicted, uint64_t macs) {
    ecl_head_counters *now = &learner->now;
    now->images++;
    now->unsolved = ECL_LESSER(now->unsolved + 1, MODEL.slots);
    now->peak_examples = ECL_GREATER(now->examples, now->peak_examples);
    if (!MODEL.earned_macs) return spend(learner, macs), false;
    now->balance = ECL_LESSER(now->balance + MODEL.earned_macs, ECL_LARGEST_COUNT);
    spend(learner, macs + update_macs(learner, label) + (evicted == label ? 0 : update_macs(learner, evicted)));
    return 2 * now->unsolved > now->examples && ecl_pay_for_solving(learner);
}

/* After a failure of the flash. */
static edgecl_status recover(edgecl_learner *learner) {
    learner->work.allowance = ecl_allow(UINT32_MAX);
    enter(learner, ECL_SOLVING); /* the exported head's means are taken with its cursors */
    return ecl_recover(learner);
}

static edgecl_status choose_victim(edgecl_learner *learner) {
    uint64_t macs = 0;
    const bool is_full = learner->now.examples == MODEL.slots;
    const uint32_t window_macs = MODEL.window * (MODEL.window / 2 + ECL_VALUE_MACS) * MODEL.features;
    if (is_full && !MAY(window_macs + 4 * MODEL.slots * ECL_VALUE_MACS)) return EDGECL_WORKING;
    const uint32_t position = is_full ? ecl_victim(learner, learner->work.argument, &macs) : 0;
    if (learner->fault) return recover(learner);
    enter(learner, ECL_MAKING_ROOM);
    CHANGING->position = (uint16_t)position, CHANGING->macs = (uint32_t)macs;
    return EDGECL_OK;
}

static void add_photo(edgecl_learner *learner, uint32_t label) {
    ecl_head_counters *now = &learner->now;
    uint16_t *order = PART(uint16_t, order), *sizes = PART(uint16_t, class_sizes);
    const bool is_full = now->examples == MODEL.slots;
    const uint32_t position = CHANGING->position;
    uint32_t slot = 0, evicted = label;
    if (is_full) {
        slot = order[position], evicted = PART(uint16_t, labels)[slot];
        memmove(order + position, order + position + 1, (--now->examples - position) * sizeof *order);
        learner->classes -= !--sizes[evicted];
        ecl_vacate(learner, slot);
    }
    while (!is_full && PART(uint32_t, places)[slot]) slot++;
    order[now->examples++] = (uint16_t)slot, PART(uint16_t, labels)[slot] = (uint16_t)label;
    learner->classes += !sizes[label]++;
    now->undoable = is_full ? 0 : now->undoable + 1;
    CHANGING->solves = count_photo(learner, label, evicted, MODEL.backbone_macs + CHANGING->macs);
    CHANGING->slot = (uint16_t)slot, learner->work.evicted = (uint16_t)evicted;
    ecl_encode(PART(float, vector), label, PART(uint8_t, record));
    if (!MODEL.in_flash) memcpy(PART(uint8_t, records) + slot * RECORD_BYTES, PART(uint8_t, record), RECORD_BYTES);
}

/* Forgets the photos of `label`, and all from position `first` on. The head is rebuilt outside the MAC limit. */
static void forget(edgecl_learner *learner, uint32_t label, uint32_t first) {
    uint16_t *order = PART(uint16_t, order);
    uint32_t kept = 0;
    for (uint32_t position = 0; position < learner->now.examples; position++) {
        const uint16_t slot = order[position];
        if (position < first && PART(uint16_t, labels)[slot] != label) order[kept++] = slot;
        else ecl_vacate(learner, slot);
    }
    learner->now.examples = kept, learner->now.unsolved = 0;
    ecl_count_classes(learner);
}

static void change_log(edgecl_learner *learner) {
    const uint32_t argument = learner->work.argument;
    switch (learner->work.job) {
    case ECL_LEARN: add_photo(learner, argument); break;
    case ECL_NAME: ecl_store_name(learner, argument, learner->work.given.name); break;
    case ECL_UNDO:
        learner->now.undoable -= argument;
        forget(learner, MODEL.max_classes, learner->now.examples - argument);
        break;
    case ECL_REMOVE:
        learner->now.undoable = 0;
        ecl_store_name(learner, argument, "");
        forget(learner, argument, learner->now.examples);
        break;
    }
}

static edgecl_status make_room(edgecl_learner *learner) {
    if (!ecl_make_room(learner, learner->work.job == ECL_LEARN))
        return CHANGING->paused ? EDGECL_WORKING : recover(learner);
    learner->work.stage = ECL_COMMITTING;
    return EDGECL_OK;
}

static edgecl_status commit(edgecl_learner *learner) {
    const int job = learner->work.job;
    if (!CHANGING->retrying) {
        const uint32_t bytes = job == ECL_LEARN ? RECORD_BYTES : MODEL.slots / 8 + learner->name_bytes;
        const uint32_t pages = learner->segments ? bytes / EDGECL_PAGE_BYTES + 3 : 0;
        if (!MAY(pages * ECL_PAGE_MACS + 4 * MODEL.slots * ECL_VALUE_MACS)) return EDGECL_WORKING;
        change_log(learner);
    }
    if (!(job == ECL_LEARN ? ecl_commit_photo(learner, CHANGING->slot) : ecl_commit_snapshot(learner)))
        return CHANGING->paused ? EDGECL_WORKING : recover(learner);
    if (job == ECL_UNDO || job == ECL_REMOVE || CHANGING->solves) return enter(learner, ECL_SOLVING);
    if (job == ECL_LEARN && learner->has_head && MODEL.earned_macs) return enter(learner, ECL_UPDATING);
    if (job == ECL_LEARN) learner->has_head = false;
    return end(learner);
}

/* Takes the mean and the bias of the new photo's class again, and then those of the class that lost one. */
static edgecl_status update(edgecl_learner *learner) {
    ecl_work *work = &learner->work;
    learner->has_head = false;
    if (!SOLVING->pass && !ecl_update_mean(learner, work->argument)) return EDGECL_WORKING;
    SOLVING->pass = 1;
    if (!MAY(ECL_BIAS_MACS)) return EDGECL_WORKING;
    ecl_update_bias(learner, work->argument);
    if (work->evicted != work->argument) return work->argument = work->evicted, enter(learner, ECL_UPDATING);
    learner->has_head = !learner->fault;
    return end(learner);
}

/* A solve for a prediction is outside the MAC limit. With no limit, the next flush is still charged. */
static edgecl_status solve(edgecl_learner *learner) {
    const int job = learner->work.job;
    if (!ecl_solve(learner)) return EDGECL_WORKING;
    if (!learner->fault && MODEL.earned_macs && (job == ECL_PREDICT || job == ECL_SOLVE)) learner->now.unsolved = 0;
    return job == ECL_PREDICT && !learner->fault ? enter(learner, ECL_ANSWERING) : end(learner);
}

edgecl_status ecl_answer(edgecl_learner *learner, uint32_t *label, float *confidence, float *logits) {
    const float *scores = ecl_scores(learner);
    uint32_t best = 0;
    float total = 0;
    for (uint32_t each = 0; each < MODEL.max_classes; each++)
        if (scores[each] > scores[best]) best = each;
    for (uint32_t each = 0; each < MODEL.max_classes; each++) total += ecl_exp(scores[each] - scores[best]);
    *label = best;
    if (confidence) *confidence = 1 / total;
    if (logits) memcpy(logits, scores, MODEL.max_classes * sizeof *scores);
    return EDGECL_OK;
}

static edgecl_status answer(edgecl_learner *learner) {
    const ecl_work *work = &learner->work;
    if (!MAY(3 * (2 * learner->metric.rank + learner->classes) * MODEL.features)) return EDGECL_WORKING;
    ecl_answer(learner, work->given.answer.label, work->given.answer.confidence, work->given.answer.logits);
    return end(learner);
}

static edgecl_status run_stage(edgecl_learner *learner) {
    switch (learner->work.stage) {
    case ECL_EMBEDDING: return embed(learner);
    case ECL_CHOOSING: return choose_victim(learner);
    case ECL_MAKING_ROOM: return make_room(learner);
    case ECL_COMMITTING: return commit(learner);
    case ECL_UPDATING: return update(learner);
    case ECL_SOLVING: return solve(learner);
    default: return answer(learner);
    }
}

edgecl_status edgecl_work(edgecl_learner *learner, uint32_t macs) {
    if (!learner) return EDGECL_BAD_ARGUMENT;
    edgecl_status status = EDGECL_OK;
    learner->work.allowance = ecl_allow(macs ? macs : EDGECL_WORK_MACS);
    while (learner->work.job && !status) status = run_stage(learner);
    if (status == EDGECL_WORKING) learner->work.allowance = ecl_allow(UINT32_MAX);
    else memset(&learner->work, 0, sizeof learner->work);
    return status;
}

edgecl_status ecl_finished(edgecl_learner *learner, edgecl_status begun) {
    return begun ? begun : edgecl_work(learner, UINT32_MAX);
}
