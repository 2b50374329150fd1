// Draws the page, and gives it its search, its links and its themes.

/** One search, which the flame graph and the table each have a box for. */
class Search {
  words = [];
  boxes = [];
  listeners = [];

  addBox(parent, label) {
    const box = withAttributes(add(parent, "input"), {
      type: "search",
      placeholder: label,
      "aria-label": label,
    });
    box.oninput = () => {
      this.words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
      for (const other of this.boxes) if (other !== box) other.value = box.value;
      // What is above the box may change its height.
      const { top } = box.getBoundingClientRect();
      this.listeners.forEach((listener) => listener());
      scrollBy(0, box.getBoundingClientRect().top - top);
    };
    this.boxes.push(box);
  }

  listen(listener) {
    this.listeners.push(listener);
  }

  /** `text` is in lower case. */
  matches(text) {
    return this.words.every((word) => text.includes(word));
  }
}

function addNavigation() {
  const nav = document.querySelector("nav");
  for (const { id, dataset } of document.querySelectorAll("section[data-name]:not([hidden])")) {
    add(nav, "a", "", dataset.name).href = `#${id}`;
  }
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (style.colorScheme ? style.colorScheme === "dark" : system.matches);
  const name = () => (button.textContent = isDark() ? "Light theme" : "Dark theme");
  const button = addButton(nav, "", () => {
    style.colorScheme = isDark() ? "light" : "dark";
    name();
  });
  system.onchange = name;
  name();
}

const data = JSON.parse(document.getElementById("data").textContent);
const search = new Search();
followHistory();
drawTimelines(data);
drawSteps(data);
data.maps.forEach(drawMap);
if (data.stacks.nodes.length) new Flame(reveal("stacks"), data, search);
drawLines(data, search);
addNavigation();
onKeys(document, { "/": ({ target }) => target.type !== "search" && search.boxes[0]?.focus() });
