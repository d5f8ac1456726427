// A 2-D map of vectors, on the first two principal components of a sample.

const SIZE = 400;
const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);

/** A function from a vector to its two coordinates. */
export function projection(vectors) {
  const mean = vectors[0].map((_, at) => vectors.reduce((sum, v) => sum + v[at], 0) / vectors.length);
  const centre = (vector) => vector.map((value, at) => value - mean[at]);
  let rest = vectors.map(centre);
  const axes = [1, 2].map((seed) => {
    let axis = mean.map((_, at) => Math.sin(seed * (at + 1)));
    for (let round = 0; round < 25; round++) {
      const along = rest.map((row) => dot(row, axis));
      axis = axis.map((_, at) => rest.reduce((sum, row, n) => sum + row[at] * along[n], 0));
      const length = Math.hypot(...axis) || 1;
      axis = axis.map((value) => value / length);
    }
    rest = rest.map((row) => {
      const along = dot(row, axis);
      return row.map((value, at) => value - along * axis[at]);
    });
    return axis;
  });
  return (vector) => axes.map((axis) => dot(centre(vector), axis));
}

/** Each point has `at`, `kind` and `title`, and may have `pick`. */
export function draw(svg, points) {
  const scales = [0, 1].map((axis) => {
    const values = points.map((point) => point.at[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return (value) => 12 + ((SIZE - 24) * (value - low)) / (high - low || 1);
  });
  const make = (tag) => document.createElementNS(svg.namespaceURI, tag);
  svg.replaceChildren(
    ...points.map(({ at, kind, title, pick }) => {
      const circle = make("circle");
      const attributes = { cx: scales[0](at[0]), cy: scales[1](at[1]), r: kind ? 5 : 2.5, class: kind };
      for (const [name, value] of Object.entries(attributes)) circle.setAttribute(name, value);
      circle.append(Object.assign(make("title"), { textContent: title }));
      circle.onclick = pick;
      return circle;
    }),
  );
}
