"use strict";

const REFRESH_MS = 2000;

document.addEventListener("click", async ({ target }) => {
  if (target.matches("[data-copies]")) {
    const code = target.parentElement.querySelector("code");
    try {
      await navigator.clipboard.writeText(code.textContent);
      target.textContent = "Copied";
    } catch {
      // Browsers give the clipboard only to loopback and https pages.
      getSelection().selectAllChildren(code);
      target.textContent = "Selected";
    }
    setTimeout(() => (target.textContent = "Copy"), 1500);
  } else if (target.matches("[data-resets]")) {
    target.form.querySelectorAll("[type=hidden]").forEach((input) => input.remove());
    resetSliders(target.form);
    predict(target.form);
  }
});

document.addEventListener("input", ({ target }) => {
  if (!target.matches(".what-if [type=range]")) return;
  if (!target.form.dataset.source) resetSliders(target.form, target);
  predict(target.form);
});

function resetSliders(form, except) {
  for (const slider of form.querySelectorAll("[type=range]")) {
    if (slider !== except) slider.value = slider.dataset.original;
  }
}

// Shows each slider's value, and returns those that differ from the run's as a query string.
function readSliders(form) {
  const query = new URLSearchParams(new FormData(form));
  for (const slider of form.querySelectorAll("[type=range]")) {
    const value = slider.dataset.steps.split(" ")[slider.value];
    slider.setAttribute("aria-valuetext", value);
    slider.parentElement.querySelector("[data-shows]").textContent = value;
    if (slider.value !== slider.dataset.original) query.set(slider.dataset.key, value);
  }
  return query.toString();
}

// One request runs at a time; if a slider moved meanwhile, the next one follows it.
async function predict(form) {
  const query = readSliders(form);
  const output = form.querySelector(".prediction");
  if (!form.dataset.source) {
    const carried = [...form.querySelectorAll("template")].find((each) => each.dataset.query === query);
    output.replaceChildren(carried.content.cloneNode(true));
    return;
  }
  if (output.ariaBusy === "true") return;
  output.ariaBusy = "true";
  try {
    const answer = await fetch(`${form.dataset.source}?${query}`);
    const page = parse(await answer.text());
    output.replaceChildren(...(page.querySelector("main") ?? page.body).childNodes);
    const others = [...new URLSearchParams(location.search)].filter(([key]) => !key.startsWith("spark."));
    history.replaceState(null, "", `?${new URLSearchParams([...others, ...new URLSearchParams(query)])}#what-if`);
  } catch {
    output.textContent = "The server does not answer. Is spillgate still running?";
  }
  output.ariaBusy = "false";
  if (readSliders(form) !== query) predict(form);
}

function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

// Keeps the page of a running application current, but leaves it alone while it is being used.
async function refresh() {
  const main = document.querySelector("main");
  if (!main.hasAttribute("data-refreshes")) return;
  const isInUse = () => main.contains(document.activeElement) || !getSelection().isCollapsed;
  if (!document.hidden && !isInUse()) {
    try {
      const fresh = parse(await (await fetch(location.href)).text()).querySelector("main");
      if (!isInUse() && !fresh.isEqualNode(main)) main.replaceWith(fresh);
    } catch {
      const notice = Object.assign(document.createElement("p"), { className: "notice" });
      notice.textContent = "The server has stopped. This is the last state that it gave.";
      main.prepend(notice);
      return;
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS / 4);
