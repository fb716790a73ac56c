// Getting images from the visitor. Each arrives as { id, url, width, height, has_depth }.
import { post, problem } from "./api.js";
import { el } from "./dom.js";
import { toast } from "./ui.js";

/** The demo's photo, with its measured depth and its `credit`. */
export const examplePhoto = () => post("images/example");

async function upload(file, site) {
  if (file.size > site.max_upload_bytes) {
    throw problem(`The file is over the limit of ${site.max_upload_bytes >> 20} MB. Scale it down.`);
  }
  return post("images", file);
}

/** Let `target` take dropped images, and the page pasted ones. The function returned opens a file chooser. */
export function acceptImages(target, { site, signal }, onImage) {
  async function take(files) {
    for (const file of [...files]) {
      await upload(file, site).then(onImage, (error) => toast(`${file.name}: ${error.message}`));
    }
  }
  const input = el("input", { type: "file", accept: "image/*", multiple: true, hidden: true, change: () => {
    take(input.files);
    input.value = "";
  } });
  target.append(input);
  target.addEventListener("dragover", (event) => target.classList.toggle("dropping", event.dataTransfer.types.includes("Files")));
  target.addEventListener("dragleave", () => target.classList.remove("dropping"));
  target.addEventListener("drop", (event) => {
    target.classList.remove("dropping");
    take(event.dataTransfer.files);
  });
  document.addEventListener("paste", (event) => take(event.clipboardData.files), { signal });
  return () => input.click();
}
