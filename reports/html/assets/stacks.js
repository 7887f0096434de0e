// Stacks, outermost frame first. Those of several ranks are one tree, which forks where the ranks part.

/** Each of `stacks` has `ranks`, a `stack` of indices into `frames`, innermost first, and an optional `action`. */
function mergedStacks(stacks, frames) {
  return stackBranch(stacks.map((each) => ({ ...each, path: each.stack.toReversed() })), 0, frames);
}

function stackBranch(members, start, frames) {
  const { path } = members[0];
  let end = start;
  while (end < path.length && members.every((member) => member.path[end] === path[end])) end++;

  const forks = new Map();
  for (const member of members.filter((each) => each.path.length > end)) {
    forks.set(member.path[end], [...(forks.get(member.path[end]) ?? []), member]);
  }
  const ending = members.filter((member) => member.path.length === end);
  return h(
    "div.branch",
    frameLines(path.slice(start, end).map((index) => frames[index]), ending.length > 0),
    ending.map(({ ranks, action }) => action && h("div.leaf.text", "↳ ", h("strong", describeRanks(ranks)), " ", action)),
    [...forks.values()].map((fork) =>
      h("div.fork", rankChip(uniteRanks(fork.map((member) => member.ranks))), stackBranch(fork, end, frames)),
    ),
  );
}

/** Runs of library frames fold. The innermost frame stays in view, since it says what the thread is in. */
function frameLines(frames, endsStack) {
  const runs = [];
  frames.forEach((frame, index) => {
    const folds = frame.library !== null && !(endsStack && index === frames.length - 1);
    if (folds && runs.at(-1)?.folds) runs.at(-1).frames.push(frame);
    else runs.push({ folds, frames: [frame] });
  });
  return runs.map((run) => {
    if (run.frames.length === 1) return frameLine(run.frames[0]);
    const libraries = [...new Set(run.frames.map((frame) => frame.library))].join(", ");
    return disclosure(`${run.frames.length} frames in ${libraries}`, run.frames.map(frameLine));
  });
}

function frameLine(frame) {
  return h(
    frame.library === null ? "div.frame.user" : "div.frame",
    h("span.place", frame.place),
    frame.function && h("span", " in ", frame.function),
    frame.source && h("code", frame.source),
  );
}

function threadStacks({ threads, omittedThreads, frames }) {
  const byTitle = (those) =>
    [...new Set(those.map((thread) => thread.title))].map((title) => {
      const members = those.filter((thread) => thread.title === title);
      const native = members.filter((each) => each.native.length > 0).map(({ ranks, native }) => ({ ranks, stack: native }));
      return h(
        "div.thread",
        h("p", rankChip(uniteRanks(members.map((member) => member.ranks))), " ", h("strong", title)),
        h("div.stack", mergedStacks(members, frames), native.length > 0 && disclosure("native stack", mergedStacks(native, frames))),
      );
    });
  const background = threads.filter((thread) => thread.background);
  return [
    byTitle(threads.filter((thread) => !thread.background)),
    background.length > 0 && disclosure(`${countOf(background.length, "thread")} in library code only`, byTitle(background)),
    omittedThreads > 0 && h("p.muted", `Not shown: ${countOf(omittedThreads, "more thread")}.`),
  ];
}
