const tip = document.getElementById("tip");

function showCaption(event) {
  tip.hidden = !event.target.matches(".map path");
  if (tip.hidden) return;
  tip.textContent = event.target.getAttribute("aria-label");
  tip.style.left = "0";  // so that its width does not depend on its last place
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  const below = event.clientY + 18;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 10}px`;
}

// A finger does not hover, so a tap shows the caption too.
for (const kind of ["pointermove", "pointerdown"]) document.addEventListener(kind, showCaption);
