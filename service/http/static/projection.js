// Projects vectors on the first two principal components of a sample.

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
