//! Runs an expression on an object, keeping track of where each result lies in it.

use serde_json::Value;
use typed_arena::Arena;

use super::functions::Regexes;
use super::syntax::Expr;
use super::{Budget, MAP_WEIGHT, text_weight, weight};
use crate::Cause;
use crate::mask::{Mask, Step, is_empty, position};

/// Past this depth there is nothing in any object, and nothing that is built may go deeper.
const MAX_VALUE_DEPTH: usize = 128;

/// One result of an expression.
#[derive(Clone, Copy)]
struct Found<'a> {
    value: &'a Value,
    /// `None` for a computed value.
    place: Option<&'a Place<'a>>,
}

enum Place<'a> {
    Root,
    Below(&'a Place<'a>, Step<'a>),
    /// The items of a list from one position up to another.
    Slice(&'a Place<'a>, usize, usize),
}

type Results<'a> = Result<Vec<Found<'a>>, Cause>;

pub(super) fn mark(
    expression: &Expr,
    object: &Value,
    mask: &mut Mask,
    budget: &mut Budget,
) -> Result<(), Cause> {
    let (values, places) = (Arena::new(), Arena::new());
    let mut run = Run {
        values: &values,
        places: &places,
        variables: Vec::new(),
        empty: Vec::new(),
        regexes: Regexes::default(),
        budget,
    };
    let results = run.evaluate(expression, Found { value: object, place: Some(&Place::Root) })?;
    let named = results.iter().filter_map(|found| Some((found.place?, true)));
    for (place, whole) in named.chain(run.empty.iter().map(|&place| (place, false))) {
        let path = place.path();
        run.budget.spend(MAP_WEIGHT + path.iter().map(step_weight).sum::<usize>() / 4)?;
        if path.len() > MAX_VALUE_DEPTH {
            continue;
        }
        let before = mask.known_depth(&path);
        run.budget.spend((path.len() - before) * MAP_WEIGHT)?;
        let mask = mask.at(path);
        match *place {
            Place::Slice(_, from, to) => {
                run.budget.spend(to - from)?;
                (from..to).for_each(|index| mask.at([Step::Item(index)]).whole = true);
            }
            _ => mask.whole |= whole,
        }
    }
    Ok(())
}

fn step_weight(step: &Step) -> usize {
    1 + if let Step::Field(name) = step { 4 * text_weight(name) } else { 0 }
}

impl<'a> Place<'a> {
    fn path(&self) -> Vec<Step<'a>> {
        let (mut path, mut place) = (Vec::new(), self);
        while let Self::Below(parent, _) | Self::Slice(parent, ..) = place {
            if let Self::Below(_, step) = place {
                path.push(*step);
            }
            place = parent;
        }
        path.reverse();
        path
    }

    /// The list that this is, or is a slice of, and where in it this starts.
    fn list(&'a self) -> (&'a Self, usize) {
        if let Self::Slice(list, start, _) = *self { (list, start) } else { (self, 0) }
    }
}

struct Run<'a, 'b> {
    values: &'a Arena<Value>,
    places: &'a Arena<Place<'a>>,
    variables: Vec<&'a Value>,
    /// Where `[]` found nothing. The other side may have had only ignored items there.
    empty: Vec<&'a Place<'a>>,
    regexes: Regexes,
    budget: &'b mut Budget,
}

impl<'a> Run<'a, '_> {
    fn evaluate(&mut self, expression: &'a Expr, input: Found<'a>) -> Results<'a> {
        self.budget.spend(1)?;
        let plain = computed(input.value);
        match expression {
            Expr::Identity => Ok(vec![input]),
            Expr::Recurse => self.descendants(input),
            Expr::Literal(value) => Ok(vec![computed(value)]),
            Expr::Variable(distance) => Ok(self
                .variables
                .iter()
                .rev()
                .nth(*distance)
                .copied()
                .map(computed)
                .into_iter()
                .collect()),
            Expr::Each(all) => {
                let all = all.iter().map(|each| self.evaluate(each, input));
                Ok(all.collect::<Result<Vec<_>, _>>()?.concat())
            }
            Expr::Pipe(parts) => {
                self.each(&parts[0], input, |run, found| run.evaluate(&parts[1], found))
            }
            Expr::Bind(parts) => self.each(&parts[0], plain, |run, found| {
                run.variables.push(found.value);
                let results = run.evaluate(&parts[1], input);
                run.variables.pop();
                results
            }),
            Expr::Alternative(parts) => {
                let mut results = self.evaluate(&parts[0], input)?;
                results.retain(|found| is_true(found.value));
                if results.is_empty() { self.evaluate(&parts[1], input) } else { Ok(results) }
            }
            Expr::If(parts) => self.each(&parts[0], plain, |run, test| {
                run.evaluate(&parts[if is_true(test.value) { 1 } else { 2 }], input)
            }),
            Expr::Collect(inner) => self.collect(inner, plain),
            Expr::First(inner) => Ok(self.evaluate(inner, input)?.into_iter().take(1).collect()),
            Expr::Iterate(inner) => self.each(inner, input, |run, found| {
                run.empty.extend(found.place.filter(|_| is_empty(found.value)));
                run.children(found)
            }),
            Expr::Index(parts) => self.each(&parts[0], input, |run, found| {
                run.each(&parts[1], plain, |run, index| run.index(found, index.value))
            }),
            Expr::Slice(parts) => self.each(&parts[0], input, |run, found| {
                run.each(&parts[1], plain, |run, from| {
                    run.each(&parts[2], plain, |run, to| run.slice(found, [from.value, to.value]))
                })
            }),
            Expr::Apply(function, parts) => self.each(&parts[1], plain, |run, second| {
                run.each(&parts[0], plain, |run, first| {
                    let value = function.apply(
                        [first.value, second.value],
                        &mut run.regexes,
                        run.budget,
                    )?;
                    Ok(value.map(|value| computed(run.values.alloc(value))).into_iter().collect())
                })
            }),
        }
    }

    /// Joins what `then` gives for each result of `expression`.
    fn each(
        &mut self,
        expression: &'a Expr,
        input: Found<'a>,
        mut then: impl FnMut(&mut Self, Found<'a>) -> Results<'a>,
    ) -> Results<'a> {
        let mut results = Vec::new();
        for found in self.evaluate(expression, input)? {
            results.extend(then(self, found)?);
        }
        Ok(results)
    }

    fn collect(&mut self, expression: &'a Expr, input: Found<'a>) -> Results<'a> {
        let mut list = Vec::new();
        for found in self.evaluate(expression, input)? {
            self.budget.spend(weight(found.value))?;
            if depth(found.value) >= MAX_VALUE_DEPTH {
                return Err(Cause::TooLarge);
            }
            list.push(found.value.clone());
        }
        Ok(vec![computed(self.values.alloc(list.into()))])
    }

    fn below(&self, parent: Found<'a>, step: Step<'a>, value: &'a Value) -> Found<'a> {
        let place = parent.place.map(|place| match (place.list(), step) {
            ((list, start), Step::Item(index)) => Place::Below(list, Step::Item(start + index)),
            _ => Place::Below(place, step),
        });
        Found { value, place: place.map(|place| &*self.places.alloc(place)) }
    }

    fn children(&mut self, parent: Found<'a>) -> Results<'a> {
        let items = parent.value.as_array().into_iter().flatten().enumerate();
        let items = items.map(|(index, item)| (Step::Item(index), item));
        let fields = parent.value.as_object().into_iter().flatten();
        let fields = fields.map(|(name, field)| (Step::Field(name), field));
        let child = |(step, value)| self.budget.spend(1).map(|()| self.below(parent, step, value));
        items.chain(fields).map(child).collect()
    }

    fn descendants(&mut self, top: Found<'a>) -> Results<'a> {
        let (mut results, mut pending) = (Vec::new(), vec![top]);
        while let Some(found) = pending.pop() {
            results.push(found);
            pending.extend(self.children(found)?.into_iter().rev());
        }
        Ok(results)
    }

    fn index(&mut self, parent: Found<'a>, index: &'a Value) -> Results<'a> {
        let found = match (parent.value, index) {
            (Value::Object(_) | Value::Null, Value::String(name)) => {
                self.budget.spend(text_weight(name))?;
                Some(self.below(parent, Step::Field(name), &parent.value[name]))
            }
            (Value::Array(_) | Value::Null, Value::Number(_)) => {
                let list = parent.value.as_array().map_or(&[][..], Vec::as_slice);
                let at = whole_number(index).and_then(|index| position(index, list.len()));
                Some(match at.filter(|&at| at < list.len()) {
                    Some(at) => self.below(parent, Step::Item(at), &list[at]),
                    None => {
                        self.empty.extend(parent.place.filter(|_| list.is_empty()));
                        computed(&Value::Null)
                    }
                })
            }
            _ => None,
        };
        Ok(found.into_iter().collect())
    }

    fn slice(&mut self, of: Found<'a>, bounds: [&Value; 2]) -> Results<'a> {
        self.budget.spend(weight(of.value))?;
        let [Some(from), Some(to)] = bounds.map(whole_number) else { return Ok(Vec::new()) };
        let range = |length| {
            let [from, to] =
                [from, to].map(|bound| position(bound, length).unwrap_or(0).min(length));
            (from, to.max(from))
        };
        let (value, place) = match of.value {
            Value::Array(list) => {
                let (from, to) = range(list.len());
                let place = of.place.map(Place::list);
                (
                    list[from..to].into(),
                    place.map(|(list, at)| Place::Slice(list, at + from, at + to)),
                )
            }
            Value::String(text) => {
                let (from, to) = range(text.chars().count());
                (text.chars().take(to).skip(from).collect::<String>().into(), None)
            }
            Value::Null => (Value::Null, None),
            _ => return Ok(Vec::new()),
        };
        let place = place.map(|place| &*self.places.alloc(place));
        Ok(vec![Found { value: self.values.alloc(value), place }])
    }
}

fn computed(value: &Value) -> Found<'_> {
    Found { value, place: None }
}

fn is_true(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

fn whole_number(value: &Value) -> Option<i64> {
    value.as_f64().map(|number| number as i64)
}

fn depth(value: &Value) -> usize {
    let items = value.as_array().into_iter().flatten();
    let fields = value.as_object().into_iter().flat_map(serde_json::Map::values);
    items.chain(fields).map(|part| 1 + depth(part)).max().unwrap_or(0)
}
