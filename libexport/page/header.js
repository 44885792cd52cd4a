// What the page says about the selection as a whole: its title, sums, baseline and notices.

function describeSide(measure, side) {
  const amount = measure.amount(side.all, side.period);
  const parts = [`${amount} of ${measure.event}`];
  if (measure.isLevel) return `${parts[0]} at ${formatTime(side.range.to)}`;
  if (!measure.countsSamples(side.period)) parts.push(measure.formatRate(measure.rate(side.all, side.duration)));
  if (measure.isClock && side.period) parts.push(`${formatCount(side.all / side.period)} samples`);
  return parts.join(" · ");
}

class Header {
  constructor(page) {
    this.page = page;
    byId("reset-range").onclick = () => page.setRange(null);
    byId("baseline").onclick = byId("stop-comparing").onclick = () => page.toggleBaseline();
    byId("by-share").onclick = () => page.set({ absolute: false });
    byId("absolute").onclick = () => page.set({ absolute: true });
    byId("swap").onclick = () => page.swap();
    byId("copy-link").onclick = () => {
      page.address.flush();
      copyText(location.href, "link");
    };
  }

  // Tabs and the history show little of a title, so the most particular part comes first.
  renderTitle() {
    const { profile, now, before, state } = this.page;
    const hosts = [...new Set(profile.info.hosts)].filter(Boolean);
    const where = hosts.length > 3 ? `${hosts.length} hosts` : hosts.join(", ");
    const { firstChild, nextSibling, frame, frames } = profile;
    const onlyRoot = nextSibling[firstChild[0]] ? "" : frames[frame[firstChild[0]]].label;
    const what = `${eventTitle(profile.info.event)}${before ? " compared" : ""}${where && ` on ${where}`}`;
    const subject = now.filters.join(" ") || onlyRoot;
    const time = state.live ? "live" : formatRange(now.range);
    document.title = [state.zoom?.label.slice(0, 60), subject, what, time].filter(Boolean).join(" · ");
    byId("origin").textContent = [subject, what].filter(Boolean).join(" · ");
  }

  renderBaseline() {
    const { profile, before, state, source, now } = this.page;
    const isComparing = Boolean(before ?? state.baseline);
    byId("comparison").hidden = !isComparing;
    byId("baseline").hidden = isComparing;
    byId("baseline").textContent = source.info.old ? "Compare with the old side" : "Set as baseline";
    byId("by-share").setAttribute("aria-pressed", !state.absolute);
    byId("absolute").setAttribute("aria-pressed", Boolean(state.absolute));
    byId("swap").textContent = state.swapped ? "Widths: baseline" : "Widths: selection";
    if (!isComparing) return byId("baseline-name").replaceChildren();
    const { range, filters } = before ?? { range: state.baseline, filters: state.baselineFilters };
    const name = [...filters, formatRange(range)].join(" · ");
    const isSame = before && name === [...now.filters, formatRange(now.range)].join(" · ");
    const advice = `Now choose ${source.isServer ? "another time or other filters" : "another range"} to compare with it.`;
    byId("baseline-name").textContent = name;
    byId("baseline-sum").textContent = isSame ? advice : before ? describeSide(profile.measure, before) : "";
  }

  renderNotices() {
    const notices = this.page.notices ?? [];
    const text = notices.join("\n");
    byId("notices").hidden = !notices.length;
    if (text === this.notices) return;
    this.notices = text;
    byId("notice-count").textContent = notices.length > 1 ? `${notices.length} notices` : "Notice";
    byId("first-notice").textContent = notices[0] ?? "";
    byId("notice-list").replaceChildren(...notices.map((notice) => element("li", "", notice)));
  }

  render() {
    const { profile, now, state } = this.page;
    byId("reset-range").disabled = !state.range;
    byId("summary").textContent = now ? describeSide(profile.measure, now) : "";
    byId("file-range").textContent = now ? formatRange(now.range) : "";
    if (now) this.renderTitle();
    this.renderBaseline();
    this.renderNotices();
  }
}
